"""The scripts that Redis runs. Being a package puts them in the wheel."""
