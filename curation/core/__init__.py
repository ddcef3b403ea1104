"""What all apps build on: SQL helpers, batching, and the base classes of API views, pages, forms and admin pages."""
