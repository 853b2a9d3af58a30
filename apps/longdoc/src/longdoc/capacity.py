"""Whether each role's model takes the pages that a build will show it, found before any work is paid for."""

import runkit
import vlmcall
from longdoc.recipe import Recipe, Role

# These get their pages as they are. A teacher's are fitted to its context.
_FIXES = {"writer": "pages.max_side or questions.max_source_pages", "extractor": "pages.max_side"}


async def check_capacity(recipe: Recipe, clients: dict[Role, vlmcall.Client]) -> None:
    """Refuse a model that cannot do its part, and say where a teacher will see less than was asked."""
    side, most = recipe.pages.max_side, recipe.pages.max_pages
    if recipe.scores_pages:
        most = min(recipe.scoring.top_k, most)
    counts = {"writer": recipe.questions.max_source_pages, "extractor": 1, "text_teacher": 0}
    for role, client in clients.items():
        if not (count := counts.get(role, most)):
            continue
        try:
            await client.check_images(count, recipe.pages.letter_size)
        except vlmcall.TooLong as error:
            problem = f"'{client.name}', the {role.replace('_', ' ')}, cannot hold {count} pages of {side} px"
            if role in _FIXES:
                raise vlmcall.ModelError(
                    f"{problem}; give its server a longer context, or lower {_FIXES[role]} ({error.detail})"
                ) from error
            runkit.note(
                f"{problem} ({error.detail}). Where that many are needed, it will see smaller or fewer; "
                "with a longer context, the same command redoes those answers."
            )
