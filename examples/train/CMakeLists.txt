rw_require(openblas libopenblas-dev)

add_library(train_model STATIC model.c)
target_include_directories(train_model PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(train_model PUBLIC PkgConfig::openblas m)

add_executable(rankwise-train main.c corpus.c mixture.c optimizer.c)
target_link_libraries(rankwise-train PRIVATE train_model rankwise)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET rankwise-train APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS rankwise-train)
