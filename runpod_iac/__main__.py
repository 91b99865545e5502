from runpod_iac._cli import main

main()
