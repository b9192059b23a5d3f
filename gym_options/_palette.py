"""Colours that stay distinct under the common kinds of colour blindness (Okabe and Ito, 2008)."""

PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
NO_OPTION = "#8A94A3"
WALL = "#2B3445"
FLOORS = ("#DCCBEE", "#CDE9D5", "#FAF0BE", "#C9E0F5")
"""Purple, green, yellow and blue, pale enough for a trail to stand out."""


def option_colour(option: int) -> str:
    """Return the colour of an option; -1 stands for none. Colours repeat after eight options."""
    return NO_OPTION if option < 0 else PALETTE[option % len(PALETTE)]
