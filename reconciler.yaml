# Components that are installed in another way. To manage Volcano from this repository, commit the vendor's
# volcano-*.yaml, add a document of kind Volcano with that path in `spec.manifest`, and remove the next line.
provided: [Volcano]
