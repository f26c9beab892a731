rw_require(openblas libopenblas-dev)

add_library(train_model STATIC model.c)
target_include_directories(train_model PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(train_model PUBLIC PkgConfig::openblas m)

add_executable(rankwise-train main.c corpus.c optimizer.c)
target_link_libraries(rankwise-train PRIVATE train_model rankwise)
set_target_properties(rankwise-train PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
install(TARGETS rankwise-train)
