"""`matinee export`."""

from matinee.cli.saved import policy_parser, saved_policy


def export(words: list[str]) -> None:
    """Write a saved policy as an ONNX model."""
    parser = policy_parser("export", export.__doc__)
    parser.add_argument("file", metavar="FILE.onnx", help="Where to write it.")
    arguments = parser.read(words)
    policy = saved_policy(arguments)
    import matinee

    path = matinee.export(policy, arguments.file)
    from matinee.policy.export.model import signature

    print(f"Wrote {path}", signature(path), sep="\n")
