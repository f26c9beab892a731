target_link_libraries(train_gradients PRIVATE train_model)

add_executable(train-leaves leaves.c ${PROJECT_SOURCE_DIR}/examples/train/corpus.c)
target_link_libraries(train-leaves PRIVATE train_model rankwise_static)
