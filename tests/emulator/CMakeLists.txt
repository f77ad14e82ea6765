# The AMD emulator.
