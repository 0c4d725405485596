# Components that the cluster gets from elsewhere. To keep Volcano here too, commit the vendor's
# volcano-*.yaml, name it as the `manifest` of a document of kind Volcano, and remove this line.
provided: [Volcano]
