add_subdirectory(roles)
