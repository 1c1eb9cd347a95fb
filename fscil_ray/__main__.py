from fscil_ray.cli import main

main()
