"""The store on SQLite, MySQL, MariaDB and PostgreSQL."""
