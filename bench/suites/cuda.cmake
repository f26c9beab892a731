target_link_libraries(rankwise-bench PRIVATE ${CMAKE_DL_LIBS})
