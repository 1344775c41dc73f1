"""What people look at: the report, explanations, and one theme for all pages."""
