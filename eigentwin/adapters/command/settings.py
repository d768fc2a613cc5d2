"""The `simulator` block of a study whose solver is a program."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eigentwin.adapters.command.options import CommandOptions
from eigentwin.platform.keys import hash_file
from eigentwin.platform.parameters import Prior
from eigentwin.platform.protocols import Demand, Simulator, SimulatorContext


class CommandSettings(CommandOptions):
    """Implements the simulator protocol for `CommandOptions`."""

    def check(self, priors: Mapping[str, Prior]) -> None:
        from eigentwin.adapters.command.templates import Templates

        super().check(priors)
        # A parameter may also act through another's prior, or as a label.
        indirect = {name for prior in priors.values() for name in (prior.tied, prior.scale) if name}
        Templates(self).check(list(priors), indirect | set(self.classes))

    def build_in_context(self, context: SimulatorContext) -> Simulator:
        from eigentwin.adapters.command.simulator import CommandSimulator

        return CommandSimulator(self, context)

    def demand(self) -> Demand:
        """Without `time_limit_s`, the platform's hang detection applies, as to any simulator."""
        min_timeout_s = math.inf if self.time_limit_s else Demand().min_timeout_s
        return Demand(self.cores, self.at_once, singly=True, min_timeout_s=min_timeout_s)

    def found_inputs(self, nominal: Mapping[str, float]) -> list[Path]:
        from eigentwin.adapters.command.deck import Deck, find_parser_inputs

        return [*Deck(self).inputs, *find_parser_inputs(self)]

    def identity(self) -> dict[str, Any]:
        settings = self.dump(hash_file, with_secrets=True)  # only its hash is stored
        del settings["cores"], settings["at_once"]
        del settings["transient"]["attempts"], settings["transient"]["wait_s"]
        return settings

    def code(self) -> str:
        return self.hash_function(self.parser)
