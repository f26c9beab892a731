target_link_libraries(env_env PRIVATE PkgConfig::jansson)
