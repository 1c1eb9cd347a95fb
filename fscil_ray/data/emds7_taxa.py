"""EMDS-7's classes by group of organisms. Model-labelled, from the genus names of its authors."""

GROUPS = {
    "cyanobacteria": [1, 3, 15, 22, 24, 25, 31, 34, 35],
    "green algae": [2, 5, 9, 10, 11, 14, 16, 18, 19, 26, 33, 41],
    "desmids and their kin": [6, 21, 32],
    "diatoms": [4, 7, 17, 23, 27, 28, 40],
    "rotifers": [12, 30, 37, 38, 39],
    "other": [8, 13, 20, 29, 36],  # one of a kind each, or of a genus that is not known to us
}
TAXA = {f"G{number:03}": group for group, numbers in GROUPS.items() for number in numbers}
