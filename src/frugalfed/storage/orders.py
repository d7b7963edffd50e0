"""The files through which an operator reaches a server. An order is an empty file, deleted once obeyed."""

STATUS, FINISH, REMOVE = "status.json", "order-finish", "order-remove-"
