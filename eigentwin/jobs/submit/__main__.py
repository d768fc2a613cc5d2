"""A submitted job's entry point."""

from eigentwin.jobs.submit.driver import main

raise SystemExit(main())
