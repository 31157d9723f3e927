"""Read and write what earlier runs left: the records, the facts folder and the output folder."""
