"""Text to terms and expressions. The only importer of formulaic."""
