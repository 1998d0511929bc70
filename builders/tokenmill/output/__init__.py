"""Files that land together: a killed command leaves the old output or the new, never a mix."""
