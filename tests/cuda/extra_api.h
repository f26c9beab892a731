/* Driver functions that the checks use and the library does not. test_header.c checks these too. */
#ifndef TESTS_CUDA_EXTRA_API_H
#define TESTS_CUDA_EXTRA_API_H

#include "cuda/api.h"

typedef struct CUgraph_st *extra_graph;
typedef struct CUgraphExec_st *extra_graph_exec;

#define EXTRA_CONSTANTS(X)                                                                                   \
    X(EXTRA_BLOCKING, CU_STREAM_DEFAULT, 0)                                                                  \
    X(EXTRA_NON_BLOCKING, CU_STREAM_NON_BLOCKING, 1)                                                         \
    X(EXTRA_CAPTURE_GLOBAL, CU_STREAM_CAPTURE_MODE_GLOBAL, 0)                                                \
    X(EXTRA_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE, 1)                                                      \
    X(EXTRA_INVALID_DEVICE, CUDA_ERROR_INVALID_DEVICE, 101)                                                  \
    X(EXTRA_INVALID_CONTEXT, CUDA_ERROR_INVALID_CONTEXT, 201)                                                \
    X(EXTRA_NOT_FOUND, CUDA_ERROR_NOT_FOUND, 500)                                                            \
    X(EXTRA_CAPTURE_UNSUPPORTED, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)                                 \
    X(EXTRA_CAPTURE_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)                                 \
    X(EXTRA_UNKNOWN, CUDA_ERROR_UNKNOWN, 999)
enum {
    EXTRA_CONSTANTS(RWI_CU_ENUMERATOR)
};

#define EXTRA_FUNCTIONS(X)                                                                                   \
    X(cuStreamCreate, rwi_cu_stream *, unsigned)                                                             \
    X(cuStreamBeginCapture_v2, rwi_cu_stream, rwi_cu_enum)                                                   \
    X(cuStreamEndCapture, rwi_cu_stream, extra_graph *)                                                      \
    X(cuGraphInstantiateWithFlags, extra_graph_exec *, extra_graph, unsigned long long)                      \
    X(cuGraphLaunch, extra_graph_exec, rwi_cu_stream)                                                        \
    X(cuGraphExecDestroy, extra_graph_exec)                                                                  \
    X(cuGraphDestroy, extra_graph)

#endif
