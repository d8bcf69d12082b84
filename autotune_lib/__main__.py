from autotune_lib.cli.main import main

main()
