from runpod_iac.cli import main

main()
