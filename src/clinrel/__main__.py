from clinrel.commands.cli import main

raise SystemExit(main())
