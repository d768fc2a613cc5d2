"""Retraining: new measurements, the contest with the champion, and the schedule."""
