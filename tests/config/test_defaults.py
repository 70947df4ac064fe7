"""`storage` and `mcp_endpoint` cannot import the settings, so they repeat some of the defaults."""

import dataclasses

from config.settings import Settings
from mcp_endpoint import Limits
from mddbd.limits import conversion_limits, request_limits
from storage.convert.pool import ConversionLimits
from storage.fulltext.types import IndexOptions
from storage.options import StoreOptions

SETTINGS = Settings()


def test_store_options_have_the_defaults_of_the_settings():
    assert StoreOptions() == StoreOptions(
        default_language=SETTINGS.fts_default_lang,
        max_document_bytes=SETTINGS.max_document_bytes,
        max_front_matter_bytes=SETTINGS.max_front_matter_bytes,
        max_change_set_documents=SETTINGS.max_change_set_documents,
        max_queued_writes=SETTINGS.max_queued_writes,
        max_queued_bytes=SETTINGS.max_queued_bytes,
        max_stored_tasks=SETTINGS.max_stored_tasks,
        deleted_retention=SETTINGS.deleted_retention,
        change_retention=SETTINGS.change_retention,
        backup_folder=SETTINGS.backup_dir,
    )


def test_index_options_have_the_defaults_of_the_settings():
    assert IndexOptions() == IndexOptions(
        stemming=SETTINGS.fts_stemming,
        synonyms=SETTINGS.fts_synonyms,
        default_language=SETTINGS.fts_default_lang,
        query_seconds=SETTINGS.fts_timeout,
    )


def test_conversion_limits_have_the_defaults_of_the_settings():
    assert ConversionLimits() == conversion_limits(SETTINGS)


def test_mcp_limits_have_the_defaults_of_the_settings():
    def values(limits):
        return {
            field.name: getattr(limits, field.name).value for field in dataclasses.fields(limits)
        }

    assert values(Limits()) == values(request_limits(SETTINGS))
