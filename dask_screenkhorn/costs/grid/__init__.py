"""Images and volumes: a cost that is a sum over the axes of a regular grid."""
