add_subdirectory(sdk)
add_subdirectory(ps)
add_subdirectory(train)
