"""`python -m foxmw`."""

import sys

from foxmw.cli import main

sys.exit(main())
