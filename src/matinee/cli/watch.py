"""`matinee watch`."""

from matinee.cli.saved import playing_options, playing_parser, saved_policy


def watch(words: list[str]) -> None:
    """Show a saved policy in a window, or record it as a GIF or an MP4."""
    parser = playing_parser("watch", watch.__doc__, episodes=1, max_steps=10_000)
    parser.add_argument("--video", metavar="FILE", help="Write this .gif or .mp4 file, and open no window.")
    parser.add_argument("--fps", type=float, help="Steps shown per second. Default: the environment's own.")
    arguments = parser.read(words)
    policy, options = saved_policy(arguments), playing_options(arguments)
    import matinee

    matinee.watch(policy, video=arguments.video, fps=arguments.fps, verbose=True, **options)
    if arguments.video:
        print(f"Wrote {arguments.video}")
