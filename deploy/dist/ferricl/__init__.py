"""OpenCL devices, on this machine or over the network. pyopencl finds them by itself."""
