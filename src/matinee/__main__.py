from matinee.cli.main import main

raise SystemExit(main())
