# Built with the benchmarks too, since scripts/test-gpu runs where cmocka may be missing.
add_executable(rankwise-gpu-check main.c draws.c run.c services.c shards.c)
target_include_directories(rankwise-gpu-check PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(rankwise-gpu-check PRIVATE -Wno-missing-field-initializers)
target_link_libraries(rankwise-gpu-check PRIVATE rankwise ${CMAKE_DL_LIBS})
