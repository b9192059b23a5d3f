"""Colours that stay distinct under the common kinds of colour blindness (Okabe and Ito, 2008)."""

PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
OPTION_COLOURS = (
    *(colour.replace("#F0E442", "#D2C200") for colour in PALETTE),  # A yellow that shows on white.
    *("#882255", "#999933", "#332288", "#44AA99", "#CC6677", "#117733", "#AA4499", "#8C5A2B"),
)
"""The second eight are harder to tell apart; all but the last are from Tol's muted scheme."""
NO_OPTION = "#8A94A3"
WALL = "#2B3445"
FLOORS = ("#DCCBEE", "#CDE9D5", "#FAF0BE", "#C9E0F5")
"""Purple, green, yellow and blue, pale enough for a trail to stand out."""


def option_colour(option: int) -> str:
    """Return the colour of an option; -1 stands for none. Colours repeat after 16 options."""
    return NO_OPTION if option < 0 else OPTION_COLOURS[option % len(OPTION_COLOURS)]
