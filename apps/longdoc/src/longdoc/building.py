"""The order of the building stages, and what each depends on."""

import contextlib
import functools
from dataclasses import dataclass, replace
from typing import Any

import runkit
import vlmcall
from longdoc import answers, documents, examples, prompts, questions, scores
from longdoc.capacity import check_capacity
from longdoc.layout import Layout
from longdoc.recipe import Recipe, Role
from longdoc.workshop import Workshop, open_workshop

STAGES = ("documents", "questions", "scores", "answers", "examples")


@dataclass(frozen=True)
class Build:
    recipe: Recipe
    layout: Layout
    stages: tuple[str, ...]
    writes_questions: bool
    ray_address: str | None = None

    def roles(self) -> dict[str, list[Role]]:
        """The roles that each of these stages calls."""
        recipe, share = self.recipe, self.recipe.answers.text_share
        teachers: list[Role] = [answers.whole_document_role(recipe)]
        if recipe.scores_pages:
            teachers = (
                ["text_teacher"] if share == 1 else teachers if share == 0 else [*teachers, "text_teacher"]
            )
        roles: dict[str, list[Role]] = {
            "questions": ["writer"] if self.writes_questions else [],
            "scores": ["extractor"],
            "answers": teachers,
        }
        return {
            stage: roles.get(stage, []) for stage in self.stages if stage != "scores" or recipe.scores_pages
        }

    def all_roles(self) -> list[Role]:
        return [role for roles in self.roles().values() for role in roles]

    async def connect(self, models: vlmcall.Models) -> dict[Role, vlmcall.Client]:
        return {role: await models.client(self.recipe.spec(role), role) for role in self.all_roles()}

    async def run(self, run: runkit.Run, clients: dict[Role, vlmcall.Client], mend: bool = True) -> None:
        """Without `mend`, provisional steps stand as long as there is no other work."""
        run.remember({self._key(role): client.identity for role, client in clients.items()})
        limits = {str(role): client.stated_context for role, client in clients.items()}
        with contextlib.closing(vlmcall.ReplyStore(self.layout.replies)) as store:
            flow = replace(self._flow(run.remembered(), store), shared=store, limits=limits)
            if flow.has_work(run):
                is_only_provisional = self.is_finished(run)
                if is_only_provisional and not mend:
                    runkit.note(
                        "Some replies of the build were missing or cut. The examples stand while the "
                        "student waits for the judge; the next run asks for those replies again."
                    )
                    return
                contexts = {f"context of {role}": str(limit) for role, limit in limits.items()}
                if not (is_only_provisional and contexts.items() <= run.remembered().items()):
                    await check_capacity(self.recipe, clients)
                    run.remember(contexts)
            await flow.run(run)

    def is_finished(self, run: runkit.Run) -> bool:
        """Whether every stage is current for the models as they were last seen. It needs no server."""
        identities = run.remembered()
        keys = {self._key(role) for role in self.all_roles()}
        return keys <= identities.keys() and not self._flow(identities).has_work(run)

    def _key(self, role: Role) -> str:
        return runkit.fingerprint(self.recipe.spec(role))

    def _local_models(self, roles: list[Role]) -> int:
        return len({self._key(role) for role in roles if not self.recipe.spec(role).urls})

    def _flow(
        self, identities: dict[str, str], store: vlmcall.ReplyStore | None = None
    ) -> runkit.Flow[Workshop]:
        local_models = self._local_models(self.all_roles())
        return runkit.Flow(
            self.layout.data("sources" if "documents" in self.stages else "questions"),
            self._steps(identities, store),
            "doc_id",
            functools.partial(open_workshop, self.recipe, self.layout),
            # A model here caches the features of only so many pages.
            concurrency=2 if local_models else self.recipe.documents_at_once,
            local_models=local_models,
            ray_address=self.ray_address,
            unit_name="document",
            limits=None,
        )

    def _steps(
        self, identities: dict[str, str], store: vlmcall.ReplyStore | None
    ) -> list[runkit.Step[Workshop]]:
        recipe = self.recipe
        corpus = [
            runkit.file_digest(self.layout.data("sources")),
            recipe.pages.max_side,
            recipe.pages.max_pages,
        ]
        shared = [recipe.seed, recipe.grounded]
        work_and_settings: dict[str, tuple[Any, list[object]]] = {
            "documents": (documents.render, [recipe.pages.timeout_seconds]),
            "questions": (questions.ask, [*shared, recipe.questions]),
            "scores": (scores.score, [recipe.page_scoring.affects_scores()]),
            "answers": (answers.answer, [*shared, recipe.method, recipe.scoring, recipe.answers]),
            "examples": (examples.assemble, [recipe.seed, recipe.method, recipe.examples]),
        }
        steps = []
        for stage, roles in self.roles().items():
            work, settings = work_and_settings[stage]
            depends_on = [corpus, settings, prompts.fixed(stage), [identities[self._key(r)] for r in roles]]
            if self._local_models(roles) > 1:
                # Two teachers need not fit in memory together, so each gets a step of its own.
                halfway = self.layout.folder / ".stages" / "first-answers.jsonl"
                steps.append(runkit.Step("first-answers", halfway, answers.answer_first_pass, depends_on))
                work = answers.answer_second_pass
            # A bad file stops no other, however many there are.
            share = 1 if stage == "documents" else recipe.max_drop_share
            audit = functools.partial(store.had_setbacks, roles) if store else None
            steps.append(runkit.Step(stage, self.layout.data(stage), work, depends_on, share, audit))
        return steps
