import sys

from fedlab.cli.commands import main

sys.exit(main())
