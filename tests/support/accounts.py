"""Settings that require authentication, and clients that are logged in."""

SECRET = "0123456789abcdef" * 2
PASSWORD = "correct horse"
AUTH = {"auth_enabled": True, "auth_jwt_secret": SECRET, "auth_admin_password": PASSWORD}


async def log_in(client, username="admin", password=PASSWORD):
    return client.using(
        (await client.ok("auth/login", username=username, password=password))["token"]
    )


async def register(admin, username="ann", **grant):
    await admin.ok("auth/register", username=username, password=PASSWORD)
    if grant:
        await admin.ok("auth/permissions", username=username, collection="notes", **grant)
    return await log_in(admin, username)
