"""Access to the database from any process: owner election, and RPC from guests to the owner.

- owner process: the one process that holds the owner lock and has the database open (`local`).
- guest process: any other process, which forwards its operations to the owner (`rpc`).
- thin client: a command that only reads, and has the owner validate its arguments (`thin_client`).
- owner election: how processes decide which is the owner, and replace one that exits (`election`).
- handover: an owner that is not a daemon closing the database, so that a daemon can own it.

These roles are among the processes of one machine. Replicas on PostgreSQL coordinate through
`storage.db.postgres.coordinator`.
"""
