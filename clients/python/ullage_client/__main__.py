import sys

from ullage_client.cli import main

sys.exit(main())
