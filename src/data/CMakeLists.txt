rw_add_subdirectories(.)
