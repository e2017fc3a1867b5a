"""Rows and models as people read them: tables, the HTML report, Perfetto traces and Browser links."""
