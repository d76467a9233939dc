"""Import of events and items from files and data frames, and export to Parquet.

`formats.detection` opens a source as a `RawTable` of unparsed cells, a `VendorSchema` (GA4, Segment, UBI) flattens
nested records into such a table, and `parsers` converts the cells to events and items. `reader` combines these
steps, and `importer` deduplicates the result and commits it to the log.
"""
