"""Files that land together: a killed command leaves the old output or the new, never a mix.

`commit.py` is the one protocol, and `guard.py` keeps outputs off inputs. Three callers decide which
changes to commit, each with a stored record of its own files:

- Views and exports stage their files out of sight and swap them in (`landing.py`).
- A build writes in place, so that it can resume after hours of work (`building/folder.py`).
- A push sends the changes in commits of limited size (`publish/sync.py`).
"""
