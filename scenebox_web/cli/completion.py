"""Completes the command's words in bash, zsh and fish."""

from argparse import Namespace

import argcomplete


def print_script(options: Namespace) -> int:
    print(argcomplete.shellcode(["scenebox"], shell=options.shell))
    return 0
