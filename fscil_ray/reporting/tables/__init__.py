"""What results say, as tables that a terminal, a page, LaTeX or a spreadsheet can show."""
