"""Plans picks and reverts. `operations` runs these modules in order:

1. `selection` turns REFs into the upstream commits to take.
2. `merging` merges each commit in memory, which gives the steps of a `plan`.
3. `prerequisites` finds the earlier commits that make a conflicting series apply.
4. `build` builds the series, and asks `diagnostics` and `suppliers` what it lacks.
"""
