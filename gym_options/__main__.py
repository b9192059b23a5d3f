"""`python -m gym_options` is the `gym-options` command."""

from gym_options.cli import main

if __name__ == "__main__":
    main()
