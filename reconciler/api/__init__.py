"""Our kinds, such as NodePool and NPUJob, and the documents that declare them."""
