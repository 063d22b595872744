# Nothing here is visible from Python; capi.pxd declares the Cython functions.
