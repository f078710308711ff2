from sim.cli.options import Commands

COMMANDS: Commands = {}
