# One line a directory.
add_subdirectory(cli)
